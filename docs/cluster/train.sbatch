#!/bin/bash
#SBATCH --job-name=gantrain
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@120

# Two minutes before the time limit every task gets SIGUSR1, saves, and exits with 128 + 10.
# Pre-emption sends SIGTERM, which also saves, and SLURM requeues the job by itself.
# Run `gantrain fetch` once beforehand if the compute nodes are offline.
status=0
srun gantrain --data ./images --image-size 256 --name "$SLURM_JOB_NAME" || status=$?

if [ "$status" -eq 138 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
