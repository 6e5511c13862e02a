# An on-demand head and up to eight spot GPU workers on AWS, with the home in S3.
cluster_name: trocar
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: eu-west-1 # Change.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # The head drives sweeps, and trains nothing.
    resources: {CPU: 0}
    node_config: &machine
      InstanceType: m6i.xlarge
      ImageId: ami-00000000000000000 # Change: Ubuntu 24.04 with NVIDIA's driver.
      # Change. Without a group of your own, Ray makes one that opens SSH to the whole internet.
      SecurityGroupIds: [sg-00000000000000000]
      IamInstanceProfile: {Name: trocar-head} # Change.
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: trocar-worker} # Change.
      InstanceMarketOptions: {MarketType: spot}

# Paths are relative to the repository's root. Data and credentials in the checkout stay behind.
file_mounts:
  ~/trocar-source/constraints.txt: constraints.txt
  ~/trocar-source/pyproject.toml: pyproject.toml
  ~/trocar-source/README.md: README.md
  ~/trocar-source/launch: launch
  ~/trocar-source/search_spaces: search_spaces
  ~/trocar-source/trainables: trainables

setup_commands:
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install --yes python3-venv
  - python3 -m venv ~/trocar-venv
  - ~/trocar-venv/bin/pip install --constraint ~/trocar-source/constraints.txt ~/trocar-source boto3
  - |
    cat > ~/trocar-venv/environment <<'END'
    export PATH=~/trocar-venv/bin:$PATH RAY_worker_niceness=0
    export TROCAR_HOME=s3://my-bucket/home AWS_REGION=eu-west-1 # Change.
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
    END
  - grep -q trocar-venv ~/.bashrc || echo '. ~/trocar-venv/environment' >> ~/.bashrc

# `ray stop` ends every Ray process of this account on the machine.
# `ray up` sets OMP_NUM_THREADS to 1. Without it, each trial gets a thread for each of its cores.
head_start_ray_commands:
  - ray stop
  - unset OMP_NUM_THREADS; ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - unset OMP_NUM_THREADS; ray start --address="$RAY_HEAD_IP:6379"
