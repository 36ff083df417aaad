from collectagent import templates


def write(*files):
    """Commits them, and gives the images of what was there."""
    images = []
    templates.commit(files, remember=images.extend)
    return images
