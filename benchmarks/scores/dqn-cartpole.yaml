# RL Baselines3 Zoo's settings. Its published score is 500.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: dqn-cartpole
spec:
  stages:
    - name: agents
      train:
        env: CartPole-v1
        algorithm: dqn
        steps: 5e4
        seeds: 5
        eval: {every: 5e3}
        params:
          learning_rate: 2.3e-3
          batch_size: 64
          buffer_size: 1e5
          learning_starts: 1000
          target_update_interval: 10
          train_freq: 256
          gradient_steps: 128
          exploration_fraction: 0.16
          exploration_final_eps: 0.04
          policy_kwargs: {net_arch: [256, 256]}
    - name: final
      evaluate: {agents: agents, episodes: 100}
    - name: best
      evaluate: {agents: agents, checkpoints: best, episodes: 100}
