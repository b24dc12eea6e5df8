"""Training on several processes. Only `mpi`, `watchdog`, `world` and `servers` import MPI."""
