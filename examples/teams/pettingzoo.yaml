# Any PettingZoo parallel environment is named as module:callable. This needs the `multiagent` extra.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: speaker-listener
spec:
  stages:
    - name: pair
      train:
        env: mpe2.simple_speaker_listener_v4:parallel_env
        steps: 3e4
        params: {n_envs: 8}
        cases:
          - algorithm: independent
            params:
              learner:
                algorithm: ppo
                n_steps: 100
                batch_size: 200
                learning_rate: lin_2e-3
                gamma: 0.85
                gae_lambda: 0.8
                normalize: true
          - algorithm: matrpo
            params:
              n_steps: 125
              admm_rounds: 3
              cg_max_steps: 5
              target_kl: 0.02
              gamma: 0.85
              gae_lambda: 0.8
              learning_rate: 0.01
              batch_size: 250
              policy_kwargs: {net_arch: [32, 32], activation_fn: relu}
    - name: final
      evaluate: {agents: pair, episodes: 50}
    - name: film
      rollout: {agents: pair, video: true}
