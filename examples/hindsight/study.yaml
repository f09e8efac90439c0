# DQN on 15 bits, with and without hindsight replay. Random flips almost never meet the goal.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: hindsight
spec:
  code: [bit_flip.py]
  stages:
    - name: agents
      train:
        env: {id: "bit_flip:BitFlip", kwargs: {bits: 15}}
        algorithm: dqn
        steps: 4e4
        seeds: 3
        params:
          n_envs: 8
          train_freq: 2
          batch_size: 128
          learning_rate: 3e-3
          gamma: 0.9
          target_update_interval: 800
          exploration_final_eps: 0.1
          policy_kwargs: {net_arch: [256]}
        cases:
          - {}
          - params: {replay_buffer_class: HerReplayBuffer}
        eval: {every: 5e3, episodes: 20, metrics: [success]}
    - name: final
      evaluate: {agents: agents, episodes: 100, metrics: [success]}
