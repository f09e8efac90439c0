# RL Baselines3 Zoo's settings. Its published score is -152.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: ddpg-pendulum
spec:
  stages:
    - name: agents
      train:
        env: Pendulum-v1
        algorithm: ddpg
        steps: 2e4
        seeds: 3
        eval: {every: 2e3}
        params:
          gamma: 0.98
          buffer_size: 2e5
          learning_starts: 1e4
          noise_type: normal
          noise_std: 0.1
    - name: final
      evaluate: {agents: agents, episodes: 100}
    - name: best
      evaluate: {agents: agents, checkpoints: best, episodes: 100}
