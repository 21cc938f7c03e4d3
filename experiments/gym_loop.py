"""Drive a controller from your own Gymnasium loop."""

import gymnasium as gym

import vipc

env = gym.make("vipc/MassSpringDamper-v0", reference="sin(0.3t)")
controller = vipc.make_controller("predictive", env)

observation, info = env.reset(seed=0)
controller.reset()
errors, done = [], False
while not done:
    observation, reward, terminated, truncated, info = env.step(controller(observation))
    errors.append(-reward)
    done = terminated or truncated
print(f"MAE: {sum(errors) / len(errors):.2e} m")
