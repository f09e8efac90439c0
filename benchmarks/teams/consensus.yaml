# MATRPO against independent and central TRPO, where each agent is paid only for its own landmark
# and its own collisions. Sized for a laptop: the paper takes 60 times the steps, and 100 rounds.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: consensus
spec:
  stages:
    - name: matrpo
      train:
        env:
          id: rlfleet/Navigation-v0
          kwargs: {agents: 3, rewards: private, continuous_actions: false}
        algorithm: matrpo
        steps: 8e4
        seeds: 3
        params:
          n_envs: 80
          n_steps: 25
          admm_rounds: 9
          cg_max_steps: 5
          target_kl: 0.02
          gamma: 0.9
          gae_lambda: 0.8
          learning_rate: 0.01
          batch_size: 250
          policy_kwargs: {net_arch: [32, 32], activation_fn: relu}
        grid: {mode: [consensus, independent, central]}
    - name: final
      evaluate:
        agents: matrpo
        episodes: 1000
        deterministic: false
        metrics: [collisions, distances, occupied_targets]
