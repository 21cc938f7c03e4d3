"""Logs as sketches, ROS tools, data frames and spreadsheets write them."""
