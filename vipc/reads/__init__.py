"""What users' plug-ins read, so that a result is reused only while none of it has changed."""
