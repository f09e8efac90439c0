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
        steps: 1e5
        cases:
          - algorithm: independent
            params: {n_envs: 8, learner: {algorithm: ppo, n_steps: 100, batch_size: 200, gamma: 0.9}}
          - algorithm: matrpo
            params: {n_envs: 8, n_steps: 250, admm_rounds: 6, target_kl: 0.02, gamma: 0.9}
    - name: film
      rollout: {agents: pair, video: true}
