# Two teams in one scene: the predators share a PPO policy, and the prey learns by DQN.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: predator-prey
spec:
  stages:
    - name: hunt
      train:
        env: {id: rlfleet/PredatorPrey-v0, kwargs: {continuous_actions: false}}
        algorithm: independent
        steps: 2e5
        seeds: 3
        params:
          n_envs: 16
          shared: true
          learners:
            predator: {algorithm: ppo, n_steps: 100, batch_size: 600, gamma: 0.95, normalize: true}
            prey: {algorithm: dqn, learning_rate: 1e-3, batch_size: 128, gamma: 0.95}
        eval: {every: 2e4, episodes: 100, team: predator, metrics: [collisions]}
    - name: final
      evaluate: {agents: hunt, checkpoints: best, episodes: 200, metrics: [collisions, distances]}
    - name: film
      rollout: {agents: {stage: hunt, where: {seed: 0}}, checkpoints: best, video: gif}
