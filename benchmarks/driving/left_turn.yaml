# Five learners on the left turn: trained on T-junctions, and tested on crossroads.
# The networks and budgets are sized for about ten minutes on one core.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: left-turn
spec:
  stages:
    # With a long horizon, a learner that cannot steer yet learns to stand still. So start short.
    - name: short-horizon
      train:
        env: rlfleet/LeftTurn-v0
        steps: 4e5
        seeds: 3
        eval:
          every: 2e5
          episodes: 50
          env: &crossroads {id: rlfleet/LeftTurn-v0, kwargs: {layouts: test}}
          metrics: [reached_goal, collision]
        params:
          n_envs: 64
          gamma: 0.9
          normalize: {norm_reward: false}
          policy_kwargs: {net_arch: [64, 64]}
        cases:
          - algorithm: ppo
            params:
              n_steps: 64
              batch_size: 512
              n_epochs: 4
              learning_rate: 1e-3
              gae_lambda: 0.9
              normalize: {norm_reward: true}
              policy_kwargs: {log_std_init: -1}
          - algorithm: sac
            params:
              <<: &replay {buffer_size: 2e5, learning_starts: 2000, batch_size: 256, n_steps: 4, train_freq: 1, tau: 0.05, learning_rate: 1e-3}
              ent_coef: 0.003
          - algorithm: td3
            params: {<<: *replay, learning_rate: 3e-4, qf_learning_rate: 1e-3, noise_type: normal, noise_std: 0.3}
          - algorithm: dqn
            env: {kwargs: {actions: discrete}}
            eval: {env: {id: rlfleet/LeftTurn-v0, kwargs: {layouts: test, actions: discrete}}}
            params: &dqn {<<: *replay, double_q: true, loss: mse, target_update_interval: 64, exploration_fraction: 0.3}
          - algorithm: dqn
            env: {kwargs: {actions: behavioural}}
            eval: {env: {id: rlfleet/LeftTurn-v0, kwargs: {layouts: test, actions: behavioural}}}
            params: {<<: *dqn, gamma: 0.98, n_steps: 8, learning_rate: lin_1e-3}
