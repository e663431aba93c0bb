"""What every other folder shares: findings, errors and typed values."""
