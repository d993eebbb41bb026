import { render } from "preact";
import { forgetOldDrafts } from "./api/drafts";
import { App } from "./shell/App";
import { applyTheme } from "./shell/theme";
import { watchArrivals } from "./sign-in/flows";
import "./styles/index.css";

applyTheme();
forgetOldDrafts();
watchArrivals();
render(<App />, document.getElementById("app") as HTMLElement);
