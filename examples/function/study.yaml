# A plain Python function over a grid and seeds.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: bandits
spec:
  code: [bandit.py]
  stages:
    - name: bandits
      python:
        function: bandit:epsilon_greedy
        params: {rounds: 2000}
        grid: {epsilon: [0, 0.01, 0.1]}
        seeds: 10
