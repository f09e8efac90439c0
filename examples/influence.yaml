# Which five nodes of a small-world graph spread influence furthest? It needs the `graphs` extra.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: small-world
spec:
  stages:
    - name: sources
      influence:
        graph: {watts_strogatz: {nodes: 500, neighbours: 6, probability: 0.3}}
        model: weighted_cascade
        k: 5
        simulations: 1000
        methods: [random, degree, low_distance, generalized_degree_discount, celf]
