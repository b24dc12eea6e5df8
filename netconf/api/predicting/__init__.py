"""Running a user's files and arrays through a trained net."""
