# slurm_cluster.sh FOLDER: runs FOLDER/job.sh twice on a Slurm cluster of two nodes, which share a
# home and lose their own disks between the jobs. Run it as root in new network, mount, host name
# and process namespaces.
set -euo pipefail
work=$1 user=nobody
cd "$work"
ip link set lo up
ip address add 10.0.0.1/32 dev lo # Slurm resolves no IPv4 address on a host that has only 127.0.0.1.
hostname localhost
mount -t tmpfs none /run
mkdir -p /run/munge home state
chown "$user" home

cat >slurm.conf <<END
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
MpiDefault=none
ReturnToService=2
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdParameters=config_overrides
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=2
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=2
PartitionName=all Nodes=ALL Default=YES
END
export SLURM_CONF=$work/slurm.conf
mungekey --keyfile "$work/munge.key"
munged --force --key-file "$work/munge.key" --log-file "$work/munge.log" --seed-file /run/munge/seed
slurmctld -D 2>controller.log &
for node in one two; do
  mkdir "disk-$node" "spool-$node"
  chmod 1777 "disk-$node"
  unshare --mount sh -c "mount --bind disk-$node /var/tmp && exec slurmd -D -N $node" 2>"$node.log" &
done

as_user=(setpriv --reuid "$user" --regid nogroup --clear-groups env HOME="$work/home")
for job in cold warm; do
  # A cache directory that is not the user's own sends the store to /var/tmp, as a network one does.
  timeout 300 "${as_user[@]}" XDG_CACHE_HOME=/ sbatch --wait --quiet --output "home/$job.out" job.sh
  for node in one two; do
    folder=$work/disk-$node/kiln-$(id -u "$user")
    [[ -d $folder/store ]]
    "${as_user[@]}" KILN_DIR="$folder" kiln stop # Slurm loses track of a daemon without cgroups.
    rm -r "$folder"
  done
done
