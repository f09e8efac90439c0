# Four agents that learn to balance the pole in different ways, beside four independent ones.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: novelty
spec:
  stages:
    - name: populations
      train:
        env: CartPole-v1
        algorithm: novelty
        steps: 2e5 # 50,000 for each agent
        eval: {every: 5e4}
        params:
          population: 4
          joint_states: 64
          n_envs: 8
          n_steps: 32
          batch_size: 256
          gamma: 0.98
          gae_lambda: 0.8
          learning_rate: lin_2e-3
        grid: {alpha: [0, 0.001]}
    - name: films
      rollout: {agents: {stage: populations, where: {alpha: 0.001}}, episodes: 1, video: mp4}
