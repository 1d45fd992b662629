from .dataset import read_dataset as read_dataset
from .errors import InputError as InputError
from .layouts import export as export
from .store import Store as Store
from .timeline import Timeline as Timeline
from .video import Video as Video
