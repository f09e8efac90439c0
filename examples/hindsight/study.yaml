# DQN on 10 bits, with and without hindsight replay. Random flips seldom meet the goal.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: hindsight
spec:
  code: [bit_flip.py]
  stages:
    - name: agents
      train:
        env: {id: "bit_flip:BitFlip", kwargs: {bits: 10}}
        algorithm: dqn
        steps: 12000
        seeds: 3
        params:
          n_envs: 16
          train_freq: 1
          batch_size: 128
          learning_rate: 5e-3
          gamma: 0.8
          target_update_interval: 400
          policy_kwargs: {net_arch: [128]}
        cases:
          - {}
          - params: {replay_buffer_class: HerReplayBuffer}
        eval: {every: 2000, episodes: 20, metrics: [success]}
    - name: final
      evaluate: {agents: agents, episodes: 100, metrics: [success]}
