# Four agents that learn to swing the pendulum up in different ways, beside four independent ones.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: novelty
spec:
  stages:
    - name: populations
      train:
        env: Pendulum-v1
        algorithm: novelty
        steps: 6e5 # 150,000 for each agent
        eval: {every: 1e5}
        params:
          population: 4
          joint_states: 64
          n_envs: 16
          n_steps: 256
          batch_size: 256
          gamma: 0.9
          learning_rate: lin_3e-3
          normalize: {norm_obs: false}
        grid: {alpha: [0, 0.002]}
    - name: films
      rollout: {agents: {stage: populations, where: {alpha: 0.002}}, episodes: 1, video: mp4}
