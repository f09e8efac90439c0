# A simulator whose steps take 4 ms on average, with each environment in a process of its own.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: pipelined
spec:
  code: [erratic.py]
  stages:
    - name: ppo
      train:
        env:
          id: CartPole-v1
          wrappers: [{id: "erratic:Erratic", kwargs: {mean_seconds: 0.004}}]
        algorithm: ppo
        steps: 8192
        env_workers: 8
        params: {n_envs: 8, n_steps: 128, pipelined: true}
