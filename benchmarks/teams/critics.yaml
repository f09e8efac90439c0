# MADDPG on navigation with the permutation-invariant critic and with an MLP, against a random team.
# Sized for a laptop: the paper trains 5 times as long, with 4 times the batch and twice the width.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: critics
spec:
  stages:
    - name: maddpg
      train:
        algorithm: maddpg
        steps: 3e5
        seeds: 3
        params: {n_envs: 20, train_freq: 5, batch_size: 256, policy_kwargs: {net_arch: [64, 64]}}
        grid:
          critic: [pic, mlp]
          env:
            - {id: rlfleet/Navigation-v0, kwargs: {agents: 3}}
            - {id: rlfleet/Navigation-v0, kwargs: {agents: 6}}
        eval: {every: 1.5e4, episodes: 100, deterministic: false}
    - name: random
      train:
        algorithm: maddpg
        steps: 1  # ends before the first update, so its actions are Gumbel noise
        seeds: 3
        grid:
          env:
            - {id: rlfleet/Navigation-v0, kwargs: {agents: 3}}
            - {id: rlfleet/Navigation-v0, kwargs: {agents: 6}}
    - name: final
      evaluate:
        agents: [maddpg, random]
        episodes: 1000
        deterministic: false
        metrics: [collisions, distances, occupied_targets]
    - name: absolute
      evaluate: {agents: maddpg, checkpoints: best, episodes: 1000, deterministic: false}
