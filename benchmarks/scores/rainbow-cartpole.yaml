# The Zoo has no settings for Rainbow. CartPole-v1 counts as solved at 475.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: rainbow-cartpole
spec:
  stages:
    - name: agents
      train:
        env: CartPole-v1
        algorithm: rainbow
        steps: 1e5
        seeds: 3
        eval: {every: 5e3}
        params:
          n_envs: 4
          train_freq: 2
          batch_size: 64
          learning_rate: lin_2e-3
          learning_starts: 1000
          target_update_interval: 256
          v_min: 0
          v_max: 100
    - name: final
      evaluate: {agents: agents, episodes: 100}
    - name: best
      evaluate: {agents: agents, checkpoints: best, episodes: 100}
