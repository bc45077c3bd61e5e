"""The steps of `evaluate`: saved predictions become statistics, and those a leaderboard."""
