# RL Baselines3 Zoo's settings. Its published score is 94.7.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: sac-mountain-car
spec:
  stages:
    - name: agents
      train:
        env: MountainCarContinuous-v0
        algorithm: sac
        steps: 5e4
        seeds: 3
        eval: {every: 5e3}
        params:
          buffer_size: 5e4
          batch_size: 512
          ent_coef: 0.1
          train_freq: 32
          gradient_steps: 32
          gamma: 0.9999
          tau: 0.01
          learning_starts: 0
          use_sde: true
          policy_kwargs: {log_std_init: -3.67, net_arch: [64, 64]}
    - name: final
      evaluate: {agents: agents, episodes: 100}
    - name: best
      evaluate: {agents: agents, checkpoints: best, episodes: 100}
