# Do PPO and evolution strategies find the same ways to balance a pole, and do their children?
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: behaviour
spec:
  stages:
    - name: parents
      train:
        env: CartPole-v1
        seeds: 3
        params: {policy_kwargs: {net_arch: [32, 32]}}
        cases:
          - {algorithm: ppo, steps: 40960, params: {n_envs: 8, n_steps: 128, batch_size: 256}}
          - {algorithm: es, steps: 2e5, params: {min_episodes: 50, min_steps: 2000}}
    - name: units
      ablate: {agents: {stage: parents, where: {seed: 0}}, layer: 1}
    - name: children             # child 0 is the parent itself
      mutate: {agents: parents, children: 3, std: 0.6}
    - name: gaits
      cluster: {agents: children, episodes: 20, frequencies: fixed}
    - name: films
      gallery: {agents: children, clusters: gaits, max_steps: 200, clips: [clip, period]}
