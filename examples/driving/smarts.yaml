# A few episodes of SMARTS through the ordinary adapter. First: pip install 'smarts[gymnasium,sumo]'
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: smarts
spec:
  code: [smarts_junction.py]
  pip: ["smarts[gymnasium,sumo]==2.0.1"]
  stages:
    - name: agents
      train:
        env: smarts_junction:Junction
        algorithm: ppo
        steps: 512
        params: {n_steps: 256}
    - name: final
      evaluate:
        agents: agents
        episodes: 3
        deterministic: false
        metrics: [reached_goal, collision]
