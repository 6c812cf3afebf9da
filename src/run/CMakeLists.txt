gpubench_layer(run USES results verify
  SOURCES case_runner.cpp entry.cpp journal.cpp output.cpp race.cpp run_sweep.cpp supervisor.cpp worker.cpp
          worker_process.cpp)
