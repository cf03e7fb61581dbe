#!/bin/bash
# Lends four nodes to a Kiln farm for eight hours: sbatch slurm-workers.sh DIR
# DIR is a worker's directory from `kiln farm init`, which the nodes can read and other users cannot.
#
#SBATCH --job-name=kiln-workers
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=08:00:00
# SIGTERM a minute before the end lets each worker finish what it has.
#SBATCH --signal=TERM@60

exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  kilnd --worker --farm "${1:?Name the directory of a worker}" --jobs "$SLURM_CPUS_PER_TASK"
