"""Finding, fetching and describing data without a job."""
