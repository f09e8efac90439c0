# Lands on the moon: a Box2D task, so install with `pip install '.[box2d]'`.
# The settings are RL Baselines3 Zoo's (hyperparams/ppo.yml, MIT licence).
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: lunar-lander
spec:
  stages:
    - name: agents
      train:
        env: LunarLander-v3
        algorithm: ppo
        steps: 1e6
        seeds: 3
        params:
          n_envs: 16
          n_steps: 1024
          n_epochs: 4
          gamma: 0.999
          gae_lambda: 0.98
          ent_coef: 0.01
    - name: final
      evaluate: {agents: agents, episodes: 100}
    - name: landings
      rollout: {agents: agents, episodes: 1, video: mp4}
