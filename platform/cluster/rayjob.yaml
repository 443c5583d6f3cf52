# One suite on Kubernetes, with the KubeRay operator: kubectl create -f platform/cluster/rayjob.yaml
# It needs the image of the Dockerfile beside it, a claim `feint-work` that holds your suites and receives the results,
# and a secret `feint-s3` with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  generateName: feint-
spec:
  # CHANGE the suite and the bucket. For a sweep, write `feint sweep`.
  # `pong` is on pixels, so its steps use GPUs. A suite on vectors does only with `--set device=cuda`.
  entrypoint: feint run pong --store s3://BUCKET/feint --out /work/runs/pong
  # A job that runs again resumes from the store.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
    authOptions:
      mode: token
    headGroupSpec:
      # It runs the driver and no steps.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image REGISTRY/feint:latest  # CHANGE
              envFrom: &credentials [{secretRef: {name: feint-s3}}]
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: [{name: work, mountPath: /work}]
          volumes: [{name: work, persistentVolumeClaim: {claimName: feint-work}}]
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "8", memory: 30Gi, nvidia.com/gpu: "1"}
