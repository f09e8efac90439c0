# MADDPG teaches six agents to spread over six landmarks. The same policy then plays as ten.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: navigation
spec:
  stages:
    - name: six
      train:
        env: {id: rlfleet/Navigation-v0, kwargs: {agents: 6}}
        algorithm: maddpg
        steps: 2e5
        params: {n_envs: 20, train_freq: 5, batch_size: 256, policy_kwargs: {net_arch: [64, 64]}}
        eval: {every: 2e4, episodes: 100, metrics: [distances]}
    - name: ten
      evaluate:
        agents: six
        env: {id: rlfleet/Navigation-v0, kwargs: {agents: 10}}
        episodes: 200
        metrics: [distances, occupied_targets]
    - name: film
      rollout: {agents: six, video: true}
