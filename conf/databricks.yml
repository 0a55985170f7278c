# Databricks bundle: a nightly job that runs the wheel on databricks/job.yaml. From this directory:
#   databricks bundle deploy --target serverless
#   databricks bundle run --target serverless rank
bundle:
  name: coarsenrank

variables:
  config:
    description: The job's configuration, relative to the repository's root
    default: conf/databricks/job.yaml
  timezone:
    description: Time zone of the schedule; keep it equal to the configuration's window.timezone
    default: UTC
  pause_status:
    description: UNPAUSED starts the nightly schedule
    default: PAUSED
  node_type:
    description: Machine type of the classic cluster; the default is one of AWS
    default: i3.xlarge

# The whole repository: the wheel is built from it, and the notebooks install from it.
sync:
  paths: [..]

artifacts:
  coarsenrank:
    type: whl
    path: ..
    # Otherwise a cluster may keep an older wheel of the same version.
    dynamic_version: true
    build: python3 -m pip wheel --no-deps --wheel-dir dist .

resources:
  jobs:
    rank:
      name: coarsenrank ${bundle.target}
      schedule:
        # GA4's table of a day usually lands in the next afternoon.
        quartz_cron_expression: 0 0 20 * * ?
        timezone_id: ${var.timezone}
        pause_status: ${var.pause_status}
      max_concurrent_runs: 1
      queue:
        enabled: true
      parameters:
        - name: as_of
          default: yesterday
      tasks:
        - task_key: rank
          python_wheel_task:
            package_name: coarsenrank
            entry_point: coarsenrank
            parameters:
              - run
              - ${workspace.file_path}/${var.config}
              - --as-of={{job.parameters.as_of}}
              # The start of the job run, not of the attempt: a retry may begin after midnight.
              - --now={{job.start_time.iso_datetime}}
          max_retries: 2
          min_retry_interval_millis: 600000
          timeout_seconds: 14400

# The wheel goes in without its spark extra: installing pyspark would break the platform's Spark.
targets:
  serverless:
    default: true
    resources:
      jobs:
        rank:
          environments:
            - environment_key: coarsenrank
              spec:
                environment_version: "4"
                dependencies: [../dist/*.whl]
          tasks:
            - task_key: rank
              environment_key: coarsenrank

  classic:
    resources:
      jobs:
        rank:
          job_clusters:
            - job_cluster_key: coarsenrank
              new_cluster:
                spark_version: 16.4.x-scala2.12
                node_type_id: ${var.node_type}
                num_workers: 2
                data_security_mode: SINGLE_USER
          tasks:
            - task_key: rank
              job_cluster_key: coarsenrank
              libraries:
                - whl: ../dist/*.whl
