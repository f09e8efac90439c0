# The headline benchmark: 32 seeds of PPO, each with two 64-64 tanh networks.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: speed
spec:
  stages:
    - name: ppo
      train:
        env: CartPole-v1
        algorithm: ppo
        steps: 262144
        seeds: 32
        params: {n_envs: 8, n_steps: 128, batch_size: 256, n_epochs: 4}
    - name: final
      evaluate: {agents: ppo, episodes: 10}
