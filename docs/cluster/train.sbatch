#!/bin/bash
#SBATCH --job-name=gantrain
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# Run `gantrain fetch` once beforehand if the compute nodes are offline.
# Pre-emption sends SIGTERM, on which the run saves, and SLURM requeues the job by itself.

# Two minutes before the time limit: tell the tasks to save, wait for them, and requeue.
trap 'scancel --signal=USR1 "$SLURM_JOB_ID"; wait; scontrol requeue "$SLURM_JOB_ID"; exit' USR1

# Without --kill-on-bad-exit, a task that dies leaves the others waiting for --dist-timeout.
srun --kill-on-bad-exit=1 gantrain --data ./images --image-size 256 --name "$SLURM_JOB_NAME" &
wait $!
