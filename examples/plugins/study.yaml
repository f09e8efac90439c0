# A user's own environment, wrapper, algorithm and stage, shipped with the job.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: plugins
spec:
  code: [beacon.py, penalty_ppo.py, weight_norm.py]
  stages:
    - name: agents
      train:
        env:
          id: beacon:Beacon
          kwargs: {length: 3}
          wrappers: [{id: "beacon:Hurry", kwargs: {cost: 0.02}}]
        algorithm: penalty_ppo:PenaltyPPO
        steps: 4096
        seeds: 2
        params: {n_envs: 4, n_steps: 64, learning_rate: 3e-3, n_epochs: 4}
        grid: {penalty: [0.5, 2]}
    - name: final
      evaluate:
        agents: agents
        env:
          id: beacon:Beacon
          kwargs: {length: 3}
          wrappers: [{id: TimeLimit, kwargs: {max_episode_steps: 20}}]
        metrics: [found]
    - name: sizes
      weight_norm:WeightNorm: {agents: agents}
