# Which learning rate suits PPO on CartPole? Two settings, four seeds each.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: quickstart
spec:
  stages:
    - name: ppo
      train:
        env: CartPole-v1
        algorithm: ppo
        steps: 5e4
        seeds: 4
        params: {n_envs: 8, n_steps: 128, batch_size: 256}
        grid: {learning_rate: [1e-4, 1e-3]}
        eval: {every: 5e3}
    - name: final
      evaluate: {agents: ppo, episodes: 20}
