# Your own machines, reached by SSH. Each has Python 3.11 or later and the bucket's keys in ~/.aws.
cluster_name: trocar
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10 # Change.
  worker_ips: [192.0.2.11, 192.0.2.12] # Change.

auth:
  ssh_user: trocar # An account that runs no other Ray cluster.
  ssh_private_key: ~/.ssh/trocar

# Paths are relative to the repository's root. Data and credentials in the checkout stay behind.
file_mounts:
  ~/trocar-source/constraints.txt: constraints.txt
  ~/trocar-source/pyproject.toml: pyproject.toml
  ~/trocar-source/README.md: README.md
  ~/trocar-source/launch: launch
  ~/trocar-source/search_spaces: search_spaces
  ~/trocar-source/trainables: trainables

setup_commands:
  - python3 -m venv ~/trocar-venv
  - ~/trocar-venv/bin/pip install --constraint ~/trocar-source/constraints.txt ~/trocar-source
  - |
    cat > ~/trocar-venv/environment <<'END'
    export PATH=~/trocar-venv/bin:$PATH RAY_worker_niceness=0
    export TROCAR_HOME=s3://my-bucket/home AWS_ENDPOINT_URL=https://s3.example.org # Change.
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
