#!/bin/bash
# sbatch projects/slurm.sbatch config=projects/dpt/gqa.yaml [key=value ...]
#
# One job over all tasks, which saves before its time is up, requeues itself and goes on.
# First run `mmf-dpt prepare` with the same arguments, where there is a network.
#SBATCH --job-name=dpt
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=6
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Long enough for a validation and a save.
#SBATCH --signal=B:USR1@600

export HF_HUB_OFFLINE=1
export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK

trap 'out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

srun --kill-on-bad-exit mmf_run "env.save_dir=save/$SLURM_JOB_ID" checkpoint.resume=true "$@" &
step=$!
wait $step
status=$?

# Only the clock requeues: a job that fails, or that you cancel, ends.
if [[ $out_of_time ]]; then
    wait $step
    status=$?
    if ((status != 0)); then
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
exit $status
