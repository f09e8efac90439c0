# Five learners on the left turn: trained on T-junctions, and tested on crossroads.
# The networks and budgets are sized for a few minutes on one core.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: left-turn
spec:
  stages:
    - name: behavioural
      train:
        env: {id: rlfleet/LeftTurn-v0, kwargs: {actions: behavioural}}
        algorithm: dqn
        steps: 4e5
        seeds: 3
        eval:
          <<: &watch {every: 2e5, episodes: 50, metrics: [reached_goal, collision]}
          env: &behavioural {id: rlfleet/LeftTurn-v0, kwargs: {layouts: test, actions: behavioural}}
        params:
          <<: &dqn
            <<: &replay
              <<: &shared
                n_envs: 64
                gamma: 0.9 # with a longer horizon, PPO learnt to stand still before it could steer
                learning_rate: 1e-3
                normalize: {norm_reward: false}
                policy_kwargs: {net_arch: [64, 64]}
              buffer_size: 2e5
              learning_starts: 2000
              batch_size: 256
              n_steps: 4
              train_freq: 1
              tau: 0.05
            double_q: true
            loss: mse
            target_update_interval: 64
            exploration_fraction: 0.3
          gamma: 0.98
          n_steps: 8
          learning_rate: lin_1e-3
    - name: behavioural-crossroads
      evaluate:
        <<: &final
          episodes: 200
          metrics: [reached_goal, collision, off_road, off_route, timed_out]
        agents: behavioural
        env: *behavioural

    - name: continuous
      train:
        env: rlfleet/LeftTurn-v0
        steps: 4e5
        seeds: 3
        eval: {<<: *watch, env: &continuous {id: rlfleet/LeftTurn-v0, kwargs: {layouts: test}}}
        cases:
          - algorithm: ppo
            params:
              <<: *shared
              n_steps: 64
              batch_size: 512
              n_epochs: 4
              gae_lambda: 0.9
              normalize: true
              policy_kwargs: {net_arch: [64, 64], log_std_init: -1}
          - algorithm: sac
            params: {<<: *replay, ent_coef: 0.003}
          - algorithm: td3
            params:
              <<: *replay
              learning_rate: 3e-4
              qf_learning_rate: 1e-3
              noise_type: normal
              noise_std: 0.3
    - name: continuous-crossroads
      evaluate: {<<: *final, agents: continuous, env: *continuous}

    - name: discrete
      train:
        env: {id: rlfleet/LeftTurn-v0, kwargs: {actions: discrete}}
        algorithm: dqn
        steps: 4e5
        seeds: 3
        eval:
          <<: *watch
          env: &discrete {id: rlfleet/LeftTurn-v0, kwargs: {layouts: test, actions: discrete}}
        params: *dqn
    - name: discrete-crossroads
      evaluate: {<<: *final, agents: discrete, env: *discrete}

    - name: t-junctions
      evaluate: {<<: *final, agents: [behavioural, continuous, discrete]}
