"""What people look at: pictures, the explorer, progress and the report."""
