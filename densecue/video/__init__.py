"""From video files to frame features and speech. The only package that imports PyAV."""
