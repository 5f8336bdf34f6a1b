# Four pods with one GPU each. Build an image with gantrain installed and `gantrain fetch` run, and
# put the pictures in images/ on a volume that all pods can mount.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: gantrain
spec:
  runPolicy:
    backoffLimit: 20 # Without it, a command that always fails restarts for ever.
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        spec:
          terminationGracePeriodSeconds: 120 # time to finish the step and save
          containers:
            - name: pytorch
              image: YOUR_IMAGE
              workingDir: /run-folder
              command: [gantrain, --data, images, --image-size, "256"]
              env:
                - name: GANTRAIN_JOB_ID # so that a restart does not apply --new again
                  value: gantrain-1
              resources:
                limits:
                  nvidia.com/gpu: 1
              volumeMounts:
                - name: run-folder
                  mountPath: /run-folder
          volumes:
            - name: run-folder
              persistentVolumeClaim:
                claimName: YOUR_CLAIM
    Worker:
      replicas: 3
      restartPolicy: OnFailure
      template: *pod
