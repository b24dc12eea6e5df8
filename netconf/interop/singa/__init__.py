"""What SINGA 0.3 needs beyond the job format, which is netconf's own."""
