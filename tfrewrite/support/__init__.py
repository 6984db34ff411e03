"""What every layer needs: settings, errors, progress, child processes and TensorFlow's private APIs."""
