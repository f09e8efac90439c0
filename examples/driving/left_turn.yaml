# Learn when to go at T-junctions, and be tested at crossroads.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: left-turn-example
spec:
  stages:
    - name: agents
      train:
        env: {id: rlfleet/LeftTurn-v0, kwargs: {actions: behavioural}}
        algorithm: ppo
        steps: 5e5
        params: {n_envs: 64, n_steps: 64, batch_size: 512, learning_rate: 1e-3, normalize: true}
        eval:
          every: 1e5
          episodes: 50
          env: &crossroads {id: rlfleet/LeftTurn-v0, kwargs: {actions: behavioural, layouts: test}}
          metrics: &rates [reached_goal, collision, timed_out]
    - name: t-junctions
      evaluate: {agents: agents, episodes: 200, metrics: *rates}
    - name: crossroads
      evaluate: {agents: agents, episodes: 200, metrics: *rates, env: *crossroads}
    - name: films
      rollout: {agents: agents, episodes: 3, video: mp4, env: *crossroads}
