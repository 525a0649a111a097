# Scales deployment.yaml by how far the stream is behind. This manifest has not been run on a cluster.
# Add your namespace to each selector if another has a fleet of the same name.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef:
    name: billing
  minReplicaCount: 2 # the metrics come from the pods
  maxReplicaCount: 16 # a pod beyond the number of shards gets none
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 600
          policies:
            - {type: Pods, value: 1, periodSeconds: 120}
  triggers:
    - type: prometheus
      metricType: Value # the query is of the whole fleet, not of one pod
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        threshold: "60" # seconds; a fleet that is caught up reads 30 or less
        ignoreNullValues: "false" # without metrics, keep the pods that there are
        # A paused or parked shard holds its stream's watermark back, and more pods would not help.
        # Then the lag of the stream's other shards counts. With none of those, the answer is 0.
        query: |
          max(
            min by (stream) (kinlease_behind_seconds{consumer="billing"})
              unless on (stream) kinlease_paused{consumer="billing"} == 1
              unless on (stream) kinlease_parked_age_seconds{consumer="billing"}
            or
            max by (stream) (
              kinlease_shard_lag_seconds{consumer="billing"}
                unless on (stream, shard) kinlease_parked_age_seconds{consumer="billing"}
                unless on (stream, instance) kinlease_paused{consumer="billing", by="application"} == 1
            )
            or
            0 * max(kinlease_joined{consumer="billing"})
          )
