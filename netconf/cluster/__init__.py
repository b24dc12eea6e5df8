"""Training on several processes. One process alone imports only `role`, `launch` and `topology`, and so no MPI."""
