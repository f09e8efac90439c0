# A few episodes of highway-env through the ordinary adapter. First: pip install highway-env
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: highway
spec:
  pip: [highway-env==1.12.2]
  stages:
    - name: agents
      train:
        env: highway_env:intersection-v2 # imports the module, which registers the id
        algorithm: ppo
        steps: 64
        params: {n_steps: 32, batch_size: 32}
    - name: episodes
      rollout: {agents: agents, episodes: 3, metrics: [crashed], video: mp4}
