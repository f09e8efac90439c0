# The extra loss at small fixed weights against independent PPO (alpha 0), in populations of four.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: novelty-weights
spec:
  stages:
    - name: populations
      train:
        env: CartPole-v1
        algorithm: novelty
        steps: 3.2e5
        seeds: 10
        eval: {every: 4e5, episodes: 20}
        params:
          population: 4
          joint_states: 64
          n_envs: 8
          n_steps: 32
          batch_size: 256
          n_epochs: 10
          gamma: 0.98
          gae_lambda: 0.8
          learning_rate: lin_1e-3
          clip_range: lin_0.2
        grid: {alpha: [0, 0.0005, 0.002]}
