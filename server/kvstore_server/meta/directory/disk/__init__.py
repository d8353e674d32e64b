"""What the directory of disks needs beyond that of DRAM."""
